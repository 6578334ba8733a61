pack = declare_dependency(
  dependencies: meta,
  link_with: static_library(
    'pack',
    files('chunk_buffer.cc', 'chunker.cc', 'compression.cc', 'packer.cc'),
    dependencies: [meta, dependency('libzstd')],
  ),
)
