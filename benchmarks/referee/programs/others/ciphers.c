/* Nettle's hashes and ciphers: assembly that uses every register, and long unrolled C. */
#include <nettle/chacha-poly1305.h>
#include <nettle/gcm.h>
#include <nettle/memxor.h>
#include <nettle/nettle-meta.h>
#include <nettle/salsa20.h>
#include <string.h>

#include "common.h"

static _Alignas(16) uint8_t context[5000], key[32], plain[320], secret[320], again[320];

APART void hash(const struct nettle_hash *algorithm)
{
    algorithm->init(context);
    algorithm->update(context, 45, plain);
    algorithm->digest(context, algorithm->digest_size, secret);
}

APART int round_trip(const struct nettle_cipher *algorithm, size_t size)
{
    algorithm->set_encrypt_key(context, key);
    algorithm->encrypt(context, size, secret, plain);
    algorithm->set_decrypt_key(context, key);
    algorithm->decrypt(context, size, again, secret);
    return !memcmp(plain, again, size);
}

APART void seal(const struct nettle_aead *algorithm, size_t size)
{
    algorithm->set_encrypt_key(context, key);
    algorithm->set_nonce(context, plain);
    algorithm->update(context, 13, plain);
    algorithm->encrypt(context, size, secret, plain);
    algorithm->digest(context, algorithm->digest_size, again);
}

APART void stream(void)
{
    struct salsa20_ctx salsa;
    salsa20_256_set_key(&salsa, key);
    salsa20_set_nonce(&salsa, plain);
    salsa20_crypt(&salsa, 150, secret, plain);
    memxor(secret + 1, plain + 2, 51);
    memxor3(again, secret + 3, plain, 45);
}

int main(void)
{
    for (size_t n = 0; n < sizeof plain; n++)
        key[n % sizeof key] ^= plain[n] = n * 37;
    hash(&nettle_md5);
    hash(&nettle_sha1);
    hash(&nettle_sha256);
    hash(&nettle_sha512);
    hash(&nettle_sha3_256);
    int right = round_trip(&nettle_aes128, 48) & round_trip(&nettle_camellia128, 16);
    seal(&nettle_gcm_aes256, 40);
    seal(&nettle_chacha_poly1305, 270);
    stream();
    return !right;
}
