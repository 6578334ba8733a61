pool = declare_dependency(
  dependencies: [backends, crypto],
  link_with: static_library(
    'pool',
    files(
      'backend_health.cc',
      'call_queue.cc',
      'member.cc',
      'metered_backend.cc',
      'numbered_names.cc',
      'request_group.cc',
      'rooms.cc',
      'space_account.cc',
      'space_reserve.cc',
      'uplink_meter.cc',
      'write_block.cc',
    ),
    dependencies: [backends, crypto],
  ),
)
