test('crypto', executable('crypto_test', 'crypto_test.cc', dependencies: [crypto, testing]))
