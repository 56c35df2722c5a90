/* A sensor pipeline: decode frames, filter them, find the spectrum and the median, and report.
 *
 * It is freestanding: no C library and no libgcc are linked in.
 */

#define APART __attribute__((noipa))
#define INLINE static inline __attribute__((always_inline))

enum { READINGS = 64, BATCHES = 5, TAPS = 5 };

typedef unsigned char byte;
typedef int (*comparison)(int, int);

struct batch {
    byte wire[READINGS * 3];
    int length;
    int raw[READINGS], smooth[READINGS], spectrum[READINGS];
    int median, peak;
};

static unsigned noise_state = 2463534242u;
volatile unsigned uplink;

/* The wire format: zigzag-coded differences, seven bits a byte. */

INLINE unsigned noise(void)
{
    noise_state ^= noise_state << 13;
    noise_state ^= noise_state >> 17;
    return noise_state ^= noise_state << 5;
}

INLINE unsigned zigzag(int n) { return (unsigned)n << 1 ^ (unsigned)(n >> 31); }
INLINE int unzigzag(unsigned n) { return (int)(n >> 1) ^ -(int)(n & 1); }

APART byte *write_varint(byte *out, unsigned value)
{
    for (; value > 127; value >>= 7)
        *out++ = (byte)(value | 128);
    *out++ = (byte)value;
    return out;
}

INLINE unsigned read_varint(const byte **in)
{
    unsigned value = 0;
    for (int shift = 0;; shift += 7) {
        byte next = *(*in)++;
        value |= (next & 127u) << shift;
        if (next < 128)
            return value;
    }
}

INLINE unsigned crc_step(unsigned crc, byte next)
{
    crc ^= next;
    for (int bit = 0; bit < 8; bit++)
        crc = crc >> 1 ^ (0xedb88320 & -(crc & 1));
    return crc;
}

APART unsigned checksum(const byte *data, int length)
{
    unsigned crc = ~0u;
    while (length--)
        crc = crc_step(crc, *data++);
    return ~crc;
}

APART void read_sensor(struct batch *batch)
{
    byte *out = batch->wire;
    for (int i = 0, last = 0; i < READINGS; i++) {
        int reading = (i & 8 ? 400 : -400) + (int)(noise() & 255);
        out = write_varint(out, zigzag(reading - last));
        last = reading;
    }
    batch->length = (int)(out - batch->wire);
}

APART void decode(struct batch *batch)
{
    const byte *in = batch->wire;
    uplink = checksum(in, batch->length);
    for (int i = 0, reading = 0; i < READINGS; i++)
        batch->raw[i] = reading += unzigzag(read_varint(&in));
}

/* Filtering. */

INLINE int clamp(int n, int low, int high) { return n < low ? low : n > high ? high : n; }

INLINE int weighted_sum(const int *readings, int centre)
{
    static const int weights[TAPS] = {1, 4, 6, 4, 1};
    int sum = 0;
    for (int tap = 0; tap < TAPS; tap++)
        sum += weights[tap] * readings[clamp(centre + tap - TAPS / 2, 0, READINGS - 1)];
    return sum;
}

APART void low_pass(const int *in, int *out)
{
    for (int i = 0; i < READINGS; i++)
        out[i] = weighted_sum(in, i) >> 4;
}

/* Ends in a tail call, so it is on no stack while low_pass runs. */
APART void filter(struct batch *batch)
{
    for (int i = 0; i < READINGS; i++)
        batch->raw[i] = clamp(batch->raw[i], -350, 600);
    low_pass(batch->raw, batch->smooth);
}

/* Analysis. */

INLINE int magnitude(int n) { return n < 0 ? -n : n; }

INLINE void butterfly(int *a, int *b)
{
    int sum = *a + *b;
    *b = *a - *b;
    *a = sum;
}

APART void walsh_transform(int *values, int count)
{
    int half = count / 2;
    if (half > 1) {
        walsh_transform(values, half);
        walsh_transform(values + half, half);
    }
    for (int i = 0; i < half; i++)
        butterfly(&values[i], &values[half + i]);
}

INLINE void merge(const int *in, int half, int count, int *out, comparison compare)
{
    for (int left = 0, right = half; left < half || right < count;) {
        int from_left = right == count || (left < half && compare(in[left], in[right]) <= 0);
        *out++ = in[from_left ? left++ : right++];
    }
}

APART void merge_sort(int *values, int *spare, int count, comparison compare)
{
    if (count < 2)
        return;
    int half = count / 2;
    merge_sort(values, spare, half, compare);
    merge_sort(values + half, spare, count - half, compare);
    merge(values, half, count, spare, compare);
    for (int i = 0; i < count; i++)
        values[i] = spare[i];
}

APART int by_value(int a, int b) { return (a > b) - (a < b); }
APART int by_strength(int a, int b) { return magnitude(b) - magnitude(a); }

APART int find_peak(struct batch *batch)
{
    int spare[READINGS];
    for (int i = 0; i < READINGS; i++)
        batch->spectrum[i] = batch->smooth[i];
    walsh_transform(batch->spectrum, READINGS);
    merge_sort(batch->spectrum, spare, READINGS / 4, by_strength);
    return batch->spectrum[0];
}

APART int find_median(struct batch *batch)
{
    int spare[READINGS];
    merge_sort(batch->smooth, spare, READINGS, by_value);
    return batch->smooth[READINGS / 2];
}

APART void analyse(struct batch *batch)
{
    batch->peak = find_peak(batch);
    batch->median = find_median(batch);
}

APART void report(const struct batch *batch)
{
    byte packet[40], *out = write_varint(packet, zigzag(batch->median));
    for (int i = 0; i < 8; i++)
        out = write_varint(out, zigzag(batch->spectrum[i]));
    uplink = checksum(packet, (int)(out - packet));
}

APART int process_batch(void)
{
    static struct batch batch;
    read_sensor(&batch);
    decode(&batch);
    filter(&batch);
    analyse(&batch);
    report(&batch);
    return batch.peak != 0;
}

int main(void)
{
    int good = 0;
    for (int i = 0; i < BATCHES; i++)
        good += process_batch();
    return good != BATCHES;
}

/* Ends the back chain, calls main and exits with its result. */
__asm__(".text\n.globl _start\n.type _start, @function\n_start:\n"
        ".cfi_startproc\n.cfi_undefined lr\n"
        "clrrwi 1, 1, 4\nli 0, 0\nstwu 1, -16(1)\nstw 0, 0(1)\nbl main\nli 0, 1\nsc\n"
        ".cfi_endproc\n.size _start, . - _start\n");
