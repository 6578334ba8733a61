pack = declare_dependency(
  dependencies: catalog,
  link_with: static_library(
    'pack',
    files('chunker.cc', 'compression.cc', 'packer.cc', 'stage.cc'),
    dependencies: [catalog, dependency('libzstd')],
  ),
)
