fuse = declare_dependency(
  dependencies: fs,
  link_with: static_library(
    'fuse_adapter',
    files(
      'attribute_requests.cc',
      'busy_poller.cc',
      'data_requests.cc',
      'invalidator.cc',
      'kernel_read_ahead.cc',
      'kill_watch.cc',
      'mount.cc',
      'mount_options.cc',
      'name_requests.cc',
      'page_primer.cc',
      'session.cc',
      'set_id.cc',
      'stop_signals.cc',
      'thread_quota.cc',
      'write_overflow.cc',
    ),
    dependencies: [fs, dependency('fuse3', version: '>=3.14')],
  ),
)
