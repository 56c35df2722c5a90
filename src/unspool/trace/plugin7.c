/* The plugin for QEMU 11.1 and later. Their interface, version 7, has other callbacks under the
   same names, and a plugin must state its version before it can ask which QEMU has loaded it. */
#define INTERFACE_7
#include "plugin.c"
