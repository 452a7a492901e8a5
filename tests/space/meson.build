foreach name : ['claims', 'full', 'limits']
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: workload)
  test(name, program, suite: 'unit', timeout: 300)
endforeach
