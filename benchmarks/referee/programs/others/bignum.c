/* GMP, whose inner loops are written in assembly for each processor. */
#include <gmp.h>

#include "common.h"

/* A number of so many bits, with no pattern that would let GMP take a short cut. */
static void fill(mpz_t number, unsigned bits)
{
    static unsigned long state = 1;
    mp_size_t count = (bits + GMP_NUMB_BITS - 1) / GMP_NUMB_BITS;
    mp_limb_t *limbs = mpz_limbs_write(number, count);
    for (mp_size_t n = 0; n < count; n++)
        limbs[n] = state = state * 2654435761u + 40503;
    limbs[0] |= 1;
    mpz_limbs_finish(number, count);
}

/* Most routines have a path for each remainder of the length, and another for long numbers. */
APART int arithmetic(unsigned bits)
{
    mpz_t a, b, product, quotient, rest;
    mpz_inits(a, b, product, quotient, rest, NULL);
    fill(a, bits);
    fill(b, bits * 2 / 3);
    mpz_mul(product, a, b);
    mpz_add_ui(product, product, 7);
    mpz_tdiv_qr(quotient, rest, product, b);
    int right = !mpz_cmp(quotient, a) && !mpz_cmp_ui(rest, 7);

    mpz_mul(product, a, a);
    mpz_sub(rest, product, a);
    mpz_add(rest, rest, b);
    mpz_mul_2exp(rest, rest, 77);
    mpz_tdiv_q_2exp(rest, rest, 13);
    mpz_xor(rest, rest, a);
    mpz_submul_ui(rest, b, 1001);
    mpz_mul_ui(product, a, 10007);
    mpz_divexact_ui(quotient, product, 10007);
    sink = mpz_popcount(rest) + mpz_hamdist(a, b) + mpz_tdiv_q_ui(product, rest, 999983);
    right &= !mpz_cmp(quotient, a) && mpz_fdiv_ui(a, 2) == 1;
    mpz_clears(a, b, product, quotient, rest, NULL);
    return right;
}

APART int number_theory(void)
{
    mpz_t a, modulus, result, exponent;
    char text[100];
    mpz_inits(a, modulus, result, exponent, NULL);
    fill(a, 192);
    fill(modulus, 256);
    mpz_set_ui(exponent, 11);
    mpz_powm(result, a, exponent, modulus);
    mpz_powm_sec(result, a, exponent, modulus);
    mpz_gcd(result, a, modulus);
    mpz_sqrt(result, modulus);
    mpz_fac_ui(result, 30);
    mpz_set_str(result, mpz_get_str(text, 10, modulus), 10);
    int right = !mpz_cmp(result, modulus);
    mpz_clears(a, modulus, result, exponent, NULL);
    return right;
}

int main(void)
{
    int right = number_theory();
    for (unsigned bits = 96; bits < 400; bits += 96)
        right &= arithmetic(bits);
    right &= arithmetic(36 * GMP_NUMB_BITS);
    return !right;
}
