foreach name : ['absence', 'changes', 'filling', 'placement', 'sleep']
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: workload)
  test('pool-' + name, program, suite: 'unit', timeout: 300)
endforeach
