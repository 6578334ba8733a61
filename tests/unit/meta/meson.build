test('meta', executable('meta_test', 'catalog_test.cc', dependencies: [meta, testing]))
