test('volume', executable('volume_test', 'create_test.cc', dependencies: [volume, support, testing]))
