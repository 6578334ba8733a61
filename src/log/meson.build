log = declare_dependency(
  dependencies: [keys, meta],
  link_with: static_library(
    'log',
    files(
      'columns.cc',
      'commit.cc',
      'commit_view.cc',
      'forgeries.cc',
      'format1.cc',
      'handover.cc',
      'head.cc',
      'lease.cc',
      'log_upkeep.cc',
      'log_writer.cc',
      'part_cache.cc',
      'replicas.cc',
      'reserve_size.cc',
      'runs.cc',
      'segment.cc',
    ),
    dependencies: [keys, meta, dependency('libzstd')],
  ),
)
