test('log', executable('log_test', 'log_test.cc', dependencies: [volume, support, testing]))
