targets = ['checkpoint', 'commit', 'config', 'control', 'listing', 'marker']

if get_option('fuzz')
  # scripts/fuzz sets this up.
  foreach target : targets
    executable(
      'fuzz-' + target,
      target + '.cc',
      'libfuzzer.cc',
      link_args: '-fsanitize=fuzzer',
      dependencies: control,
    )
  endforeach
else
  # Keeps the targets compiling and their seeds valid.
  drivers = static_library('drivers', 'replay.cc', 'libfuzzer.cc', dependencies: base)
  foreach target : targets
    test(
      'fuzz-' + target,
      executable('replay-' + target, target + '.cc', link_with: drivers, dependencies: control),
    )
  endforeach
endif
