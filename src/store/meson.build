store_sources = files(
  'call_queue.cc',
  'member.cc',
  'metered_backend.cc',
  'round.cc',
  'share_layout.cc',
  'stripe.cc',
  'vitals.cc',
)
store = declare_dependency(
  link_with: static_library('store', store_sources, dependencies: [scheme, backends]),
  dependencies: [scheme, backends],
)
