test(
  'meta',
  executable('meta_test', 'catalog_store_test.cc', 'catalog_test.cc', dependencies: [meta, testing]),
)
