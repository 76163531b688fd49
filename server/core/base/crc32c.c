/*
 * crc32c.c - the Castagnoli CRC: by the processor's instruction, else four bits at a time.
 */
#include "base/codec.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_TARGET "sse4.2"
#define CRC_AVAILABLE() __builtin_cpu_supports("sse4.2")
#define CRC_WORD(crc, word) (uint32_t) _mm_crc32_u64(crc, word)
#define CRC_HALF(crc, half) _mm_crc32_u32(crc, half)
#define CRC_BYTE(crc, byte) _mm_crc32_u8(crc, byte)
#elif defined(__aarch64__) && defined(__AARCH64EL__) && !defined(__clang__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define CRC_TARGET "+crc"
#define CRC_AVAILABLE() (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define CRC_WORD(crc, word) __crc32cd(crc, word)
#define CRC_HALF(crc, half) __crc32cw(crc, half)
#define CRC_BYTE(crc, byte) __crc32cb(crc, byte)
#endif

#ifdef CRC_TARGET
/* The instruction can have three sums under way at once, so a page is summed in thirds. */
#define LANE_BYTES ((size_t)2720)
#define LANE_FACTOR 0x5aa1f3cfU /* x to the power 8 * LANE_BYTES - 33, modulo the polynomial. */

/* What a sum would become over a lane of zeros. */
__attribute__((target(CRC_TARGET))) static uint32_t
skip_lane(uint32_t crc)
{
    uint64_t product = 0;
    for (uint32_t bits = LANE_FACTOR; bits != 0; bits &= bits - 1)
        product ^= (uint64_t)crc << __builtin_ctz(bits);
    return CRC_WORD(0, product);
}

__attribute__((target(CRC_TARGET))) static uint32_t
crc_in_hardware(uint32_t crc, const uint8_t *data, size_t size)
{
    for (; size >= 3 * LANE_BYTES; data += 3 * LANE_BYTES, size -= 3 * LANE_BYTES) {
        uint32_t second = 0, third = 0;
        for (const uint8_t *at = data; at < data + LANE_BYTES; at += sizeof(uint64_t)) {
            crc = CRC_WORD(crc, tp_load64(at));
            second = CRC_WORD(second, tp_load64(at + LANE_BYTES));
            third = CRC_WORD(third, tp_load64(at + 2 * LANE_BYTES));
        }
        crc = skip_lane(skip_lane(crc) ^ second) ^ third;
    }
    for (; size >= sizeof(uint64_t); data += sizeof(uint64_t), size -= sizeof(uint64_t))
        crc = CRC_WORD(crc, tp_load64(data));
    if (size >= sizeof(uint32_t)) {
        crc = CRC_HALF(crc, tp_load32(data));
        data += sizeof(uint32_t);
        size -= sizeof(uint32_t);
    }
    for (; size > 0; size--)
        crc = CRC_BYTE(crc, *data++);
    return crc;
}

__attribute__((target(CRC_TARGET))) static uint32_t
placed_in_hardware(uint64_t owner, uint64_t place, const uint8_t *data, size_t size)
{
    return crc_in_hardware(CRC_WORD(CRC_WORD(UINT32_MAX, owner), place), data, size);
}
#endif

#define CRC_BIT(crc) (((crc) >> 1) ^ ((crc)&1 ? 0x82f63b78U : 0))
#define CRC_NIBBLE(n) CRC_BIT(CRC_BIT(CRC_BIT(CRC_BIT(n##U))))

static uint32_t
crc_in_software(uint32_t crc, const uint8_t *data, size_t size)
{
    static const uint32_t nibbles[16] = {
        CRC_NIBBLE(0),  CRC_NIBBLE(1),  CRC_NIBBLE(2),  CRC_NIBBLE(3),
        CRC_NIBBLE(4),  CRC_NIBBLE(5),  CRC_NIBBLE(6),  CRC_NIBBLE(7),
        CRC_NIBBLE(8),  CRC_NIBBLE(9),  CRC_NIBBLE(10), CRC_NIBBLE(11),
        CRC_NIBBLE(12), CRC_NIBBLE(13), CRC_NIBBLE(14), CRC_NIBBLE(15),
    };
    for (size_t i = 0; i < size; i++) {
        crc ^= data[i];
        crc = (crc >> 4) ^ nibbles[crc & 15];
        crc = (crc >> 4) ^ nibbles[crc & 15];
    }
    return crc;
}

uint32_t
tp_crc32c(uint32_t crc, const void *data, size_t size)
{
#ifdef CRC_TARGET
    if (CRC_AVAILABLE())
        return ~crc_in_hardware(~crc, data, size);
#endif
    return ~crc_in_software(~crc, data, size);
}

uint32_t
tp_crc32c_placed(uint64_t owner, uint64_t place, const void *data, size_t size)
{
#ifdef CRC_TARGET
    if (CRC_AVAILABLE())
        return ~placed_in_hardware(owner, place, data, size);
#endif
    uint8_t words[16];
    tp_store64(words, owner);
    tp_store64(words + 8, place);
    return ~crc_in_software(crc_in_software(UINT32_MAX, words, sizeof words), data, size);
}
