backends = declare_dependency(
  dependencies: crypto,
  link_with: static_library(
    'backends',
    files('directory.cc', 'directory_io.cc', 'object_name.cc', 'open.cc', 'pacer.cc'),
    dependencies: crypto,
  ),
)
