/* Dies among data that a small core must leave out. Its argument says how. */
#include <cassert>
#include <cstring>
#include <fcntl.h>
#include <stdexcept>
#include <string>
#include <sys/mman.h>

struct Long : std::exception {
    std::string text = std::string(10000, 'x');
    const char *what() const noexcept override { return text.c_str(); }
};

char *volatile device;
char arrays[3 << 20]; /* in a static program, they lie beside the C library's variables */

/* The text is in no constant and in no register. */
static char *secret(char *to)
{
    for (volatile int n = 0; n < 47; n = n + 1)
        to[n] = "RDBQDS"[n % 6] + 1;
    return to;
}

int main(int, char **arguments)
{
    /* As a device's registers can, this has the shape of glibc's message. */
    device = (char *)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE,
                          open("/dev/zero", O_RDWR), 0);
    if (!strcmp(arguments[1], "device")) {
        *(int *)device = 4096;
        secret(device + sizeof(int));
        abort();
    }
    char *volatile before = secret(new char[48]());
    std::runtime_error error("the books do not balance");
    char *volatile after = secret(new char[48]());
    assert(strcmp(arguments[1], "assertion") && before != after);
    if (!strcmp(arguments[1], "long"))
        throw Long();
    try {
        throw error;
    } catch (...) {
        after = secret(new char[400]()); /* just after the exception */
        throw;
    }
}
