maintenance = declare_dependency(
  dependencies: [vfs, volume],
  link_with: static_library(
    'maintenance',
    files(
      'condemned.cc',
      'copies.cc',
      'damage.cc',
      'extent_batch.cc',
      'mover.cc',
      'rewrite.cc',
      'side_by_side.cc',
      'snapshot_table.cc',
      'usage.cc',
      'walk.cc',
    ),
    dependencies: [vfs, volume],
  ),
)
