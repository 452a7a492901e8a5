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
faults = executable('test_faults', 'test_faults.c', dependencies: workload, link_args: wrapped)
power_cuts = executable('test_power_cuts', 'test_power_cuts.c', 'extraction.c', 'outages.c', 'ring.c', 'stickless.c', dependencies: workload)

# The quick forms are for the sanitizers.
test('some faults', faults, env: ['METAFS_STRIDE=13'], suite: 'unit', timeout: 300)
test('all faults', faults, suite: 'slow', timeout: 600)
test('some power cuts', power_cuts, args: 'every*', env: ['METAFS_CUTS=1000', 'METAFS_SEED=2'], suite: 'unit', timeout: 300)
test('10000 power cuts', power_cuts, env: ['METAFS_CUTS=10000', 'METAFS_PARITY_CUTS=3000', 'METAFS_STRIDE=4'], suite: 'slow', timeout: 600)
