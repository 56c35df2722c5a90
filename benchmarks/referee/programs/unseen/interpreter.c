/* A calculator language: a lexer, a recursive-descent compiler and a bytecode machine. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

enum token { END, NUMBER = 256, NAME, SHIFT, EQUAL, AT_MOST };
enum opcode {
    PUSH, LOAD, STORE, DROP, ADD, SUBTRACT, MULTIPLY, DIVIDE, REMAINDER, NEGATE, INVERT,
    SHIFT_LEFT, LESS, LESS_EQUAL, SAME, AND, OR, JUMP, JUMP_UNLESS, BUILTIN, HALT
};

struct script {
    const char *at;
    int token, value, length;
    int16_t code[96];
    int64_t variables[26];
    char message[40];
    jmp_buf escape;
};

/* Knows only %s and %c. */
static NORETURN COLD void complain(struct script *s, const char *pattern, ...)
{
    va_list list;
    char *out = s->message;
    va_start(list, pattern);
    for (; *pattern; pattern++) {
        if (*pattern != '%')
            *out++ = *pattern;
        else if (*++pattern == 'c')
            *out++ = (char)va_arg(list, int);
        else
            out += strlen(strcpy(out, va_arg(list, const char *)));
    }
    va_end(list);
    *out = 0;
    longjmp(s->escape, 1);
}

static int either(struct script *s, char second, int pair, int single)
{
    if (*s->at != second)
        return single;
    s->at++;
    return pair;
}

static void advance(struct script *s)
{
    char *end;
    for (;;) {
        int c = *s->at++;
        switch (c) {
        case 0:
            s->at--, s->token = END;
            return;
        case ' ': case '\t': case '\n':
            continue;
        case '#':
            s->at += strcspn(s->at, "\n");
            continue;
        case '0' ... '9':
            s->value = (int)strtol(s->at - 1, &end, 0);
            s->at = end, s->token = NUMBER;
            return;
        case 'a' ... 'z':
            s->value = c - 'a', s->token = NAME;
            return;
        case '<':
            s->token = *s->at == '<' ? either(s, '<', SHIFT, c) : either(s, '=', AT_MOST, c);
            return;
        case '=':
            s->token = either(s, '=', EQUAL, c);
            return;
        case '+': case '-': case '*': case '/': case '%': case '(': case ')': case '~':
        case '&': case '|': case ';': case ',': case '@': case '{': case '}':
            s->token = c;
            return;
        default:
            complain(s, "stray %c", c);
        }
    }
}

static int emit(struct script *s, int word)
{
    if (s->length == sizeof s->code / sizeof *s->code)
        complain(s, "too long");
    s->code[s->length] = (int16_t)word;
    return s->length++;
}

static void expect(struct script *s, int token)
{
    if (s->token != token)
        complain(s, "no %c", token);
    advance(s);
}

static void expression(struct script *s, int floor);

static void operand(struct script *s)
{
    int token = s->token, value = s->value;
    advance(s);
    switch (token) {
    case NUMBER:
        emit(s, PUSH), emit(s, value);
        break;
    case NAME:
        if (s->token == '(') {
            advance(s), expression(s, 1), expect(s, ','), expression(s, 1), expect(s, ')');
            emit(s, BUILTIN);
        } else if (s->token == '=') {
            advance(s), expression(s, 1), emit(s, STORE);
        } else {
            emit(s, LOAD);
        }
        emit(s, value);
        break;
    case '-': case '~':
        operand(s), emit(s, token == '-' ? NEGATE : INVERT);
        break;
    case '(':
        expression(s, 1), expect(s, ')');
        break;
    default:
        complain(s, "no %s", "operand");
    }
}

static int binding(int token, int *opcode)
{
    switch (token) {
    case '|': return *opcode = OR, 1;
    case '&': return *opcode = AND, 2;
    case EQUAL: return *opcode = SAME, 3;
    case '<': return *opcode = LESS, 4;
    case AT_MOST: return *opcode = LESS_EQUAL, 4;
    case SHIFT: return *opcode = SHIFT_LEFT, 5;
    case '+': return *opcode = ADD, 6;
    case '-': return *opcode = SUBTRACT, 6;
    case '*': return *opcode = MULTIPLY, 7;
    case '/': return *opcode = DIVIDE, 7;
    case '%': return *opcode = REMAINDER, 7;
    default: return 0;
    }
}

static void expression(struct script *s, int floor)
{
    int opcode = HALT, power;
    operand(s);
    while ((power = binding(s->token, &opcode)) >= floor) {
        advance(s);
        expression(s, power + 1);
        emit(s, opcode);
    }
}

/* "@ condition { statements }" is a loop. */
static void statement(struct script *s)
{
    if (s->token != '@') {
        expression(s, 1);
        emit(s, DROP);
        return expect(s, ';');
    }
    int top = s->length;
    advance(s), expression(s, 1), emit(s, JUMP_UNLESS);
    int hole = emit(s, 0);
    for (expect(s, '{'); s->token != '}';)
        statement(s);
    emit(s, JUMP);
    s->code[hole] = (int16_t)(emit(s, top) + 1);
    advance(s);
}

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t power(int64_t a, int64_t n)
{
    if (n == 0)
        return 1;
    int64_t half = power(a, n / 2);
    return n & 1 ? half * half * a : half * half;
}

static int64_t (*const builtins[26])(int64_t, int64_t) = {
    ['g' - 'a'] = gcd, ['m' - 'a'] = larger, ['p' - 'a'] = power};

APART int64_t execute(struct script *s)
{
    int64_t stack[24] = {0}, *top = stack, last = 0;
    for (const int16_t *pc = s->code;;) {
        switch (*pc++) {
        case PUSH: *++top = *pc++; break;
        case LOAD: *++top = s->variables[*pc++]; break;
        case STORE: s->variables[*pc++] = *top; break;
        case DROP: last = *top--; break;
        case ADD: top--, *top += top[1]; break;
        case SUBTRACT: top--, *top -= top[1]; break;
        case MULTIPLY: top--, *top *= top[1]; break;
        case DIVIDE: case REMAINDER:
            if (*top-- == 0)
                complain(s, "%s by 0", pc[-1] == DIVIDE ? "division" : "remainder");
            *top = pc[-1] == DIVIDE ? *top / top[1] : *top % top[1];
            break;
        case NEGATE: *top = -*top; break;
        case INVERT: *top = ~*top; break;
        case SHIFT_LEFT: top--, *top <<= top[1] & 63; break;
        case LESS: top--, *top = *top < top[1]; break;
        case LESS_EQUAL: top--, *top = *top <= top[1]; break;
        case SAME: top--, *top = *top == top[1]; break;
        case AND: top--, *top &= top[1]; break;
        case OR: top--, *top |= top[1]; break;
        case JUMP: pc = s->code + *pc; break;
        case JUMP_UNLESS: pc = *top-- ? pc + 1 : s->code + *pc; break;
        case BUILTIN:
            if (!builtins[*pc])
                complain(s, "no %c()", 'a' + *pc);
            top--, *top = builtins[*pc++](*top, top[1]);
            break;
        case HALT: return last;
        default: abort();
        }
    }
}

APART int evaluate(const char *text, int64_t *result)
{
    struct script s = {.at = text};
    if (setjmp(s.escape))
        return (int)strlen(s.message);
    for (advance(&s); s.token != END;)
        statement(&s);
    emit(&s, HALT);
    *result = execute(&s);
    return 0;
}

int main(void)
{
    static const struct { const char *text; int fails; int64_t value; } scripts[] = {
        {"f=1; @i<2 {i=i+1; f=f*(i+1);} # 3!\nf<<2;", 0, 24},
        {"m(g(84,0x24),-p(3,2))/2%4|~8&(1<=2==1);", 0, 3},
        {"7/(a-a);", 1, 0},
        {"(1+(2*$", 1, 0},
        {"z(1,2);", 1, 0},
    };
    for (int i = 0; i < opaque(5); i++) {
        int64_t value = 0;
        int failed = evaluate(scripts[i].text, &value) != 0;
        if (failed != scripts[i].fails || value != scripts[i].value)
            exit(1 + i);
    }
    return 0;
}
