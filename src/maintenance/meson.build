maintenance = declare_dependency(
  dependencies: [vfs, volume],
  link_with: static_library(
    'maintenance',
    files(
      'snapshot_table.cc',
    ),
    dependencies: [vfs, volume],
  ),
)
