// Leaves two frames at once: by an exception, which runs a destructor on its way, and by longjmp.
#include <setjmp.h>

#include "common.h"

static jmp_buf back;

extern "C" {
APART void cleans(void) { ESCAPE(0); }
APART void caught(void) { ESCAPE(0); }
APART void landed(void) { ESCAPE(0); }

struct Guard {
    __attribute__((always_inline)) ~Guard() { cleans(); }
};

APART void thrower(int n) { if (n) throw n; }
APART void between(int n) { Guard guard; char room[100]; ESCAPE(room); thrower(n); ESCAPE(room); }
APART void catcher(int n) { try { between(n); } catch (int) { caught(); } }

APART void jumper(int n) { if (n) longjmp(back, 1); }
APART void passed(int n) { char room[100]; ESCAPE(room); jumper(n); ESCAPE(room); }
APART void setter(int n) { if (!setjmp(back)) passed(n); landed(); sink = 1; }

APART void driver(void) { catcher(1); setter(1); sink = 2; }
}

int main()
{
    driver();
    return opaque(0);
}
