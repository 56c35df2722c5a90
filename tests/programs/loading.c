/* Runs outer > middle > leaf from code that is not a whole file at a plain path.

   loading WAY ACTION [FILE [OFFSET]]

   The leaf crashes, spins, or says "ready" and waits. With the action "late" it says "ready" and
   spins for ever. -DLIBRARY builds the three functions alone, with no relocations. */
#define APART __attribute__((noinline, noclone, used))
#ifndef LEAF
#define LEAF leaf
#endif

static APART int LEAF(int action, void (*act)(int))
{
    act(action);
    for (volatile long n = 0; n < 60000000 || action == 'l'; n++)
        ;
    return action;
}

static APART int middle(int action, void (*act)(int))
{
    volatile char frame[72] = {1};
    return LEAF(action, act) + frame[0];
}

APART int outer(int action, void (*act)(int))
{
    volatile char frame[40] = {2};
    return middle(action, act) + frame[0];
}

#ifdef LIBRARY
static int own_outer(int, void (*)(int)) __attribute__((alias("outer")));
void *find_outer(void) { return own_outer; } /* the entry point */
#else
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define PAGE 4096
typedef int Outer(int, void (*)(int));

static void act(int action)
{
    if (action == 'c')
        *(volatile int *)8 = 1;
    if (action == 'w' || action == 'l')
        write(1, "ready\n", 6);
    if (action == 'w')
        exit(pause());
}

static Outer *from_memfd(const char *file)
{
    char path[32];
    int memfd = memfd_create("plugin", 0);
    sendfile(memfd, open(file, O_RDONLY), 0, 1 << 24);
    sprintf(path, "/proc/self/fd/%d", memfd);
    return dlsym(dlopen(path, RTLD_NOW), "outer");
}

/* As Android's loader does with an APK, or with `copies` as a packed program does. */
static Outer *from_inside(const char *file, long offset, int copies)
{
    static char page[PAGE];
    ElfW(Ehdr) *header = (void *)page;
    int fd = open(file, O_RDONLY);
    char *base = mmap(0, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pread(fd, page, PAGE, offset);
    for (int n = 0; n < header->e_phnum; n++) {
        ElfW(Phdr) *segment = (ElfW(Phdr) *)(page + header->e_phoff) + n;
        long skew = segment->p_vaddr % PAGE, size = skew + segment->p_filesz;
        long from = offset + segment->p_offset - skew;
        char *at = base + segment->p_vaddr - skew;
        int access = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
        if (segment->p_type != PT_LOAD)
            continue;
        if (copies) {
            mprotect(at, size, PROT_READ | PROT_WRITE);
            pread(fd, at, size, from);
            mprotect(at, size, access);
        } else {
            mmap(at, size, access, MAP_PRIVATE | MAP_FIXED, fd, from);
        }
    }
    return ((Outer * (*)(void))(base + header->e_entry))();
}

/* Moves the segment that holds `code` to anonymous memory, as for huge pages. */
static int move(struct dl_phdr_info *file, size_t unused, void *code)
{
    for (const ElfW(Phdr) *each = file->dlpi_phdr; each < file->dlpi_phdr + file->dlpi_phnum; each++) {
        size_t start = file->dlpi_addr + each->p_vaddr, size = start % PAGE + each->p_memsz;
        char *at = (char *)(start - start % PAGE);
        if (each->p_type == PT_LOAD && (size_t)code - start < each->p_memsz) {
            char *copy = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            memcpy(copy, at, size);
            mprotect(copy, size, PROT_READ | PROT_WRITE | PROT_EXEC);
            mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, at);
            mprotect(at, size, PROT_READ | PROT_EXEC);
        }
    }
    return 0;
}

static void patch(char *code)
{
    mprotect(code - (size_t)code % PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
    *code ^= 0xFF;
}

int main(int count, char **words)
{
    Outer *run = outer;
    const char *way = words[1], *file = words[3];
    if (strstr(way, "library"))
        run = dlsym(dlopen(file, RTLD_NOW), "outer");
    if (strstr(way, "moved"))
        dl_iterate_phdr(move, run);
    if (!strcmp(way, "memfd")) { /* between two others of the same name */
        from_memfd(words[4]);
        run = from_memfd(file);
        from_memfd(words[4]);
    }
    if (!strcmp(way, "inside") || !strcmp(way, "unpacked"))
        run = from_inside(file, atol(words[4]), way[0] == 'u');
    if (!strcmp(way, "patched"))
        patch((char *)from_memfd);
    return run(words[2][0], act) == 12345;
}
#endif
