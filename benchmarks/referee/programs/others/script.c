/* Lua: a parser, an interpreter that is one large function, a collector, and longjmp. */
#include <stdlib.h>
#include <time.h>

#include <lauxlib.h>
#include <lualib.h>

#include "common.h"

static const char script[] =
    "local V = {__add = function(a, b) return a[1] + b end}\n"
    "local t, s = {3, 1.5, 2}, ''\n"
    "table.sort(t, function(a, b) return a > b end)\n"
    "for i, v in ipairs(t) do s = s .. i .. ('%5s'):format(v // 1 | 0) end\n"
    "s = s:gsub('%d+', function(d) return #d << 2 end)\n"
    "local ok, e = pcall(function(...) return select(2, ...).x end, 1)\n"
    "local co = coroutine.wrap(function(n) while true do n = coroutine.yield(n * 2) end end)\n"
    "return (setmetatable({co(1)}, V) + co(4)) % 7 == 3 and not ok and s:upper() ~= e";

/* Lua seeds its hashes from the clock, and every run must take the same path. */
time_t time(time_t *now) { return 0; }

APART void *allocate(void *unused, void *block, size_t old_size, size_t size)
{
    if (size)
        return realloc(block, size);
    free(block);
    return NULL;
}

int main(void)
{
    lua_State *lua = lua_newstate(allocate, NULL);
    lua_gc(lua, LUA_GCSTOP);
    luaL_requiref(lua, LUA_GNAME, luaopen_base, 1);
    luaL_requiref(lua, LUA_COLIBNAME, luaopen_coroutine, 1);
    luaL_requiref(lua, LUA_TABLIBNAME, luaopen_table, 1);
    luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, 1);
    int right = !luaL_dostring(lua, script) && lua_toboolean(lua, -1);
    lua_gc(lua, LUA_GCCOLLECT);
    return !right;
}
