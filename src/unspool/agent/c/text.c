#include "text.h"

size_t length_of(const char *text) {
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

const char *after(const char *text, const char *start) {
    while (*start)
        if (*start++ != *text++)
            return NULL;
    return text;
}

bool equals(const char *one, const char *other) {
    const char *rest = after(one, other);
    return rest && !*rest;
}

bool ends_with(const char *text, const char *end) {
    size_t whole = length_of(text), part = length_of(end);
    return whole >= part && equals(text + whole - part, end);
}

/* Writes backwards from `end`, and gives the first digit. */
static char *digits_of(u64 number, unsigned base, char *end) {
    *--end = 0;
    do {
        u64 rest = divide(number, base);
        *--end = "0123456789abcdef"[number - rest * base];
        number = rest;
    } while (number);
    return end;
}

char *format_list(char *out, size_t size, const char *pattern, va_list values) {
    size_t used = 0;
    for (; *pattern; pattern++) {
        char own[24] = {*pattern}, *end = own + sizeof own;
        const char *piece = own;
        if (after(pattern, "%s")) {
            piece = va_arg(values, const char *), pattern += 1;
        } else if (after(pattern, "%d")) {
            long long number = va_arg(values, int);
            char *digits = digits_of(number < 0 ? -number : number, 10, end);
            if (number < 0)
                *--digits = '-';
            piece = digits, pattern += 1;
        } else if (after(pattern, "%ll")) {
            piece = digits_of(va_arg(values, u64), pattern[3] == 'x' ? 16 : 10, end), pattern += 3;
        }
        while (*piece && used + 1 < size)
            out[used++] = *piece++;
    }
    out[used] = 0;
    return out;
}

char *format(char *out, size_t size, const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    format_list(out, size, pattern, values);
    va_end(values);
    return out;
}

static bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }

static unsigned digit_value(char letter) {
    unsigned lower = letter | 0x20;
    if (letter >= '0' && letter <= '9')
        return letter - '0';
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : 16;
}

u64 take_number(const char **text, unsigned base) {
    u64 number = 0;
    skip_words(text, 0);
    if (base == 16 && after(*text, "0x"))
        *text += 2;
    for (; digit_value(**text) < base; ++*text)
        number = number * base + digit_value(**text);
    return number;
}

void skip_words(const char **text, int count) {
    for (;;) {
        while (is_blank(**text))
            ++*text;
        if (!count--)
            return;
        while (**text && !is_blank(**text))
            ++*text;
    }
}

bool parse_number(const char *text, u64 least, u64 most, u64 *number) {
    const char *end = text;
    *number = take_number(&end, 10);
    return end > text && end - text < 19 && !*end && least <= *number && *number <= most;
}

u64 hash_of(u64 hash, const void *data, size_t size) {
    hash = hash ? hash : 0xcbf29ce484222325;
    for (const u8 *byte = data; size--; byte++)
        hash = (hash ^ *byte) * 0x100000001b3;
    return hash;
}

const char *error_text(int negative_errno) {
    static char other[16];
    switch (-negative_errno) {
    case EPERM:
    case EACCES:
        return "Permission denied";
    case ENOENT:
        return "No such file or directory";
    case ENOEXEC:
        return "Exec format error";
    case ENOTDIR:
        return "Not a directory";
    case EISDIR:
        return "Is a directory";
    case EFBIG:
        return "File too large";
    case ENOSPC:
        return "No space left on device";
    case EROFS:
        return "Read-only file system";
    default:
        return FORMAT(other, "error %d", -negative_errno);
    }
}
