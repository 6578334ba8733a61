crypto = declare_dependency(
  dependencies: base,
  link_with: static_library(
    'crypto_wrappers',
    files('gcm.cc', 'hash.cc', 'key.cc', 'openssl.cc', 'random.cc'),
    dependencies: [base, dependency('libcrypto', version: '>=3.0'), dependency('libargon2')],
  ),
)
