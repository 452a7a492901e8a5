foreach name : ['recovery', 'watching']
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: workload)
  test(name, program, suite: 'unit', timeout: 300)
endforeach

test('model', executable('test_model', 'test_model.c', 'outages.c', dependencies: workload), suite: 'unit', timeout: 300)
test('threads', executable('test_threads', 'test_threads.c', dependencies: workload), suite: ['unit', 'threads'], timeout: 300)

wrapped = []
foreach name : ['malloc', 'calloc', 'realloc', 'reallocarray', 'aligned_alloc']
  wrapped += '-Wl,--wrap=' + name
endforeach
faults = executable('test_faults', 'test_faults.c', dependencies: [workload, recycling], link_args: wrapped)

rules = []
foreach name : [
  'parity_await_cover',
  'parity_sync',
  'shadows_needed',
  'shadows_vacate',
  'space_free',
  'space_free_contents',
  'space_pin',
  'space_take',
  'update_compute',
  'update_rows',
]
  rules += '-Wl,--wrap=' + name
endforeach
power_cuts = executable(
  'test_power_cuts',
  ['test_power_cuts.c', 'extraction.c', 'outages.c', 'ring.c', 'rules.c', 'stickless.c', 'trial.c'],
  dependencies: [workload, recycling],
  link_args: rules,
)

# The quick forms are for the sanitizers.
test('some faults', faults, env: ['METAFS_STRIDE=13'], suite: 'unit', timeout: 300)
test('all faults', faults, env: unperturbed, suite: 'slow', priority: 2, timeout: 600)
test('some power cuts', power_cuts, args: 'every*', env: ['METAFS_CUTS=1000', 'METAFS_SEED=2'], suite: 'unit', priority: 1, timeout: 300)

# .ci/run makes 10,000 more with parity.
foreach name, selection : {
  '5000 power cuts of one disk': '*_and_a_shadow',
  '5000 power cuts of pools': '*_pool_whole',
  '1500 power cuts with parity': '*_was_protected',
  'power cuts with a flush or a rule left out': 'leaving_out_*',
}
  test(
    name,
    power_cuts,
    args: selection,
    env: unperturbed + ['METAFS_CUTS=10000', 'METAFS_PARITY_CUTS=1500', 'METAFS_STRIDE=4'],
    suite: 'slow',
    priority: 2,
    timeout: 600,
  )
endforeach
