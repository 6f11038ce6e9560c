/* The check's kernel, and the same arithmetic for the host. It is PTX, old enough for the
 * driver of any GPU to compile, so that the build needs no toolkit. */
#pragma once

#include <stdint.h>

enum { KERNEL_BLOCKS = 1024, KERNEL_THREADS = 256, KERNEL_WORDS = KERNEL_BLOCKS * KERNEL_THREADS };

#define KERNEL_NAME "scramble"

/* Each thread replaces one word. The floating-point part stays below 2^24, and so is exact. */
#define KERNEL_PTX                                                                                 \
    ".version 6.0\n"                                                                               \
    ".target sm_50\n"                                                                              \
    ".address_size 64\n"                                                                           \
    ".visible .entry scramble(.param .u64 words)\n"                                                \
    "{\n"                                                                                          \
    ".reg .b32 %r<8>;\n"                                                                           \
    ".reg .f32 %f<2>;\n"                                                                           \
    ".reg .b64 %d<4>;\n"                                                                           \
    "mov.u32 %r0, %ctaid.x;\n"                                                                     \
    "mov.u32 %r1, %ntid.x;\n"                                                                      \
    "mov.u32 %r2, %tid.x;\n"                                                                       \
    "mad.lo.u32 %r3, %r0, %r1, %r2;\n"                                                             \
    "ld.param.u64 %d0, [words];\n"                                                                 \
    "cvta.to.global.u64 %d1, %d0;\n"                                                               \
    "mul.wide.u32 %d2, %r3, 4;\n"                                                                  \
    "add.u64 %d3, %d1, %d2;\n"                                                                     \
    "ld.global.u32 %r4, [%d3];\n"                                                                  \
    "mad.lo.u32 %r5, %r4, 1664525, %r3;\n"                                                         \
    "and.b32 %r6, %r5, 4095;\n"                                                                    \
    "cvt.rn.f32.u32 %f0, %r6;\n"                                                                   \
    "fma.rn.f32 %f1, %f0, %f0, %f0;\n"                                                             \
    "cvt.rzi.u32.f32 %r6, %f1;\n"                                                                  \
    "xor.b32 %r7, %r5, %r6;\n"                                                                     \
    "st.global.u32 [%d3], %r7;\n"                                                                  \
    "ret;\n"                                                                                       \
    "}\n"

static inline uint32_t kernel_result(uint32_t word, uint32_t index)
{
    uint32_t mixed = word * 1664525 + index;
    uint32_t low = mixed & 4095;
    return mixed ^ (low * low + low);
}
