# Stand-ins for the two doors out: a backend in memory, and a clock that never waits.
support = declare_dependency(
  link_with: static_library('support', 'fake_backend.cc', dependencies: base),
  dependencies: base,
)
