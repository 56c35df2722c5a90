/* A key-value store: a pool allocator under a hash table, with checks that do not return. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __LINE__))
#define CLASSES 4

struct block { struct block *next; };
struct pool { struct block *spare[CLASSES]; char *next, *end; int live; };
struct item { struct item *next; uint64_t hash; int value; char key[]; };
struct table { struct pool pool; struct item **buckets; unsigned size, count; };

static int failure_expected;

static __attribute__((noinline)) NORETURN void give_up(const char *report)
{
    char copy[64];
    strncpy(copy, report, sizeof copy - 1)[sizeof copy - 1] = 0;
    sink = strrchr(copy, ':') != NULL;
    exit(!failure_expected);
}

static __attribute__((noinline)) NORETURN COLD void check_failed(const char *text, int line)
{
    char report[80];
    snprintf(report, sizeof report, "%d: %.20s", line, text);
    give_up(report);
}

static int class_of(size_t size)
{
    int class = 0;
    while ((size_t)32 << class < size)
        class++;
    CHECK(class < CLASSES);
    return class;
}

static COLD void refill(struct pool *pool)
{
    pool->next = malloc(256);
    CHECK(pool->next);
    pool->end = pool->next + 256;
}

static void *pool_take(struct pool *pool, size_t size)
{
    int class = class_of(size);
    struct block *block = pool->spare[class];
    pool->live++;
    if (block) {
        pool->spare[class] = block->next;
        return memset(block, 0, size);
    }
    if (pool->end - pool->next < 32 << class)
        refill(pool);
    pool->next += 32 << class;
    return memset(pool->next - (32 << class), 0, size);
}

static void pool_give(struct pool *pool, void *memory, size_t size)
{
    struct block *block = memory, **list = &pool->spare[class_of(size)];
    CHECK(pool->live-- > 0);
    for (struct block *other = *list; other; other = other->next)
        CHECK(other != block);
    block->next = *list;
    *list = block;
}

static uint64_t hash_of(const char *key)
{
    uint64_t hash = 0xcbf29ce484222325;
    while (*key)
        hash = (hash ^ (unsigned char)*key++) * 0x100000001b3;
    return hash ^ hash >> 29;
}

static struct item **slot_of(struct table *table, const char *key)
{
    uint64_t hash = hash_of(key);
    struct item **slot = &table->buckets[hash % table->size];
    while (*slot && ((*slot)->hash != hash || strcmp((*slot)->key, key)))
        slot = &(*slot)->next;
    return slot;
}

static void resize(struct table *table, unsigned size)
{
    struct item **buckets = pool_take(&table->pool, size * sizeof *buckets);
    for (unsigned i = 0; i < table->size; i++)
        for (struct item *item = table->buckets[i], *next; item; item = next) {
            next = item->next;
            item->next = buckets[item->hash % size];
            buckets[item->hash % size] = item;
        }
    if (table->buckets)
        pool_give(&table->pool, table->buckets, table->size * sizeof *buckets);
    table->buckets = buckets, table->size = size;
}

APART int table_put(struct table *table, const char *key, int value)
{
    if (!key || !*key)
        return -1;
    if (table->count >= table->size)
        resize(table, table->size * 2 + 1);
    struct item **slot = slot_of(table, key);
    if (!*slot) {
        size_t length = strlen(key) + 1;
        *slot = pool_take(&table->pool, sizeof **slot + length);
        memcpy((*slot)->key, key, length);
        (*slot)->hash = hash_of(key);
        table->count++;
    }
    return (*slot)->value += value;
}

APART void table_remove(struct table *table, const char *key)
{
    struct item **slot = slot_of(table, key), *item = *slot;
    CHECK(item != NULL);
    *slot = item->next;
    table->count--;
    pool_give(&table->pool, item, sizeof *item + strlen(key) + 1);
}

APART void table_each(struct table *table, void (*visit)(const struct item *, void *), void *data)
{
    for (unsigned i = 0; i < table->size; i++)
        for (const struct item *item = table->buckets[i]; item; item = item->next)
            visit(item, data);
}

static void append_key(const struct item *item, void *text)
{
    if (item->value > 1)
        strcat(text, item->key);
}

/* Its frame is larger than a page, so stack-clash protection probes it. */
APART int snapshot(struct table *table)
{
    char text[17000];
    text[0] = 0;
    table_each(table, append_key, text);
    return (int)strlen(text);
}

APART void count_words(struct table *table, const char *line)
{
    char copy[strlen(line) + 1], *rest;
    strcpy(copy, line);
    for (char *word = strtok_r(copy, " ,", &rest); word; word = strtok_r(NULL, " ,", &rest))
        CHECK(table_put(table, word, 1) > 0);
}

APART void expire(struct table *table, const char *const *keys)
{
    while (*keys)
        table_remove(table, *keys++);
    CHECK(table->count > 0);
}

int main(void)
{
    static const char *const stale[] = {"or", "not", NULL};
    struct table table = {0};
    count_words(&table, "to be, or not to be");
    CHECK(table_put(&table, "", 1) < 0 && snapshot(&table) == 4);
    expire(&table, stale);
    count_words(&table, "that is");
    failure_expected = opaque(1);
    expire(&table, stale);
    exit(1);
}
