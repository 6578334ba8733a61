test('base', executable('base_test', 'base_test.cc', dependencies: [base, testing]))
