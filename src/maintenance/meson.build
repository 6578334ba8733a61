maintenance = declare_dependency(
  dependencies: [vfs, volume],
  link_with: static_library(
    'maintenance',
    files(
      'condemned.cc',
      'copies.cc',
      'damage.cc',
      'evacuation.cc',
      'export.cc',
      'extent_batch.cc',
      'key_change.cc',
      'membership.cc',
      'mover.cc',
      'rewrite.cc',
      'side_by_side.cc',
      'snapshot_table.cc',
      'snapshots.cc',
      'usage.cc',
      'walk.cc',
    ),
    dependencies: [vfs, volume],
  ),
)
