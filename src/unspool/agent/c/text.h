/* Making and reading text. */
#pragma once

#include <stdarg.h>

#include "system.h"

size_t length_of(const char *text);
bool equals(const char *one, const char *other);
bool ends_with(const char *text, const char *end);

/* What follows `start`, or NULL if the text starts otherwise. */
const char *after(const char *text, const char *start);

/* As snprintf, with %s, %d, %llu and %llx alone. Gives `out`. */
__attribute__((format(printf, 3, 4))) char *format(char *out, size_t size, const char *, ...);
char *format_list(char *out, size_t size, const char *pattern, va_list values);
#define FORMAT(array, ...) format(array, sizeof(array), __VA_ARGS__)

/* Each of these passes over blanks first, and leaves *text after what it has read. */
u64 take_number(const char **text, unsigned base);
void skip_words(const char **text, int count);

/* A whole argument. False if it is no number, or is not in the range. */
bool parse_number(const char *text, u64 least, u64 most, u64 *number);

/* FNV-1a, which goes on from an earlier `hash`, or from 0. */
u64 hash_of(u64 hash, const void *data, size_t size);

const char *error_text(int negative_errno);
