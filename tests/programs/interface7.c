/* Lets a QEMU of interface 1 load the plugin for interface 7, which it then calls as QEMU 11.1
   would: with no id first, and with the registered pointer last. */
#define qemu_plugin_version version_of_plugin
#define qemu_plugin_register_vcpu_tb_trans_cb register_translation
#define qemu_plugin_register_vcpu_exit_cb register_end
#define qemu_plugin_register_vcpu_syscall_ret_cb register_return
#include "plugin7.c"
#undef qemu_plugin_version
#undef qemu_plugin_register_vcpu_tb_trans_cb
#undef qemu_plugin_register_vcpu_exit_cb
#undef qemu_plugin_register_vcpu_syscall_ret_cb

int qemu_plugin_version = 1;

#define BARE(...) __VA_ARGS__
#define ADAPT(name, in_qemu, parameters, arguments)                                                \
    static void (*name##_callback)(BARE parameters, void *), *name##_data;                         \
    static void name##_relay(uint64_t id, BARE parameters)                                         \
    {                                                                                              \
        name##_callback(BARE arguments, name##_data);                                              \
    }                                                                                              \
    void in_qemu(uint64_t, void (*)(uint64_t, BARE parameters));                                   \
    void name(uint64_t id, void (*callback)(BARE parameters, void *), void *data)                  \
    {                                                                                              \
        if (version_of_plugin != 7)                                                                \
            abort();                                                                               \
        name##_callback = callback;                                                                \
        name##_data = data;                                                                        \
        in_qemu(id, name##_relay);                                                                 \
    }

ADAPT(register_translation, qemu_plugin_register_vcpu_tb_trans_cb, (struct block *block), (block))
ADAPT(register_end, qemu_plugin_register_vcpu_exit_cb, (unsigned cpu), (cpu))
ADAPT(register_return, qemu_plugin_register_vcpu_syscall_ret_cb,
      (unsigned cpu, int64_t call, int64_t result), (cpu, call, result))
