/* For pitfalls.c. */
int without_table(int (*callback)(int), int n) { return callback(n) + n; }
