#pragma once

#include <openssl/evp.h>

#include "base/handle.h"

// What the wrappers in this folder share. Nothing outside it includes this file.
namespace strewfs {

using CipherContext = Handle<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;

// Throws OpenSSL's own reason unless `result` is its code for success.
void check_openssl(int result);

// Fetching is slow: keep the result in a static.
const EVP_CIPHER* fetch_cipher(const char* name);

CipherContext make_cipher_context();

}  // namespace strewfs
