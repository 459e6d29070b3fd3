// RUN: xdsl-opt %s | xdsl-opt --print-op-generic | xdsl-opt | filecheck %s
// RUN: xdsl-opt %s -p relax-to-loops | filecheck %s --check-prefix LOOPS
// RUN: xdsl-opt %s -p 'relax-legalize{checks=false}' | filecheck %s --check-prefix UNCHECKED
// RUN: xdsl-opt %s -t 'relax-plan{cpu=avx2}' | filecheck %s --check-prefix PLAN

!rows = tensor<?x32xf32>
func.func @main(%x: !rows {relax.dims = [{name = "rows", max = 64}, none]},
                %bias: tensor<?xf32> {relax.dims = ["biases"]}, %go: tensor<i1>) -> !rows {
  %taken = tensor.extract %go[] : tensor<i1>
  %y = scf.if %taken -> (!rows) {
    %sum = relax.add(%x, %bias) : (!rows, tensor<?xf32>) -> !rows
    scf.yield %sum : !rows
  } else {
    scf.yield %x : !rows
  }
  return %y : !rows
}

// CHECK: %x: tensor<?x32xf32> {relax.dims = [{name = "rows", max = 64 : i64}, none]}

// A branch's check stays in the branch.
// LOOPS:      cf.assert %{{.*}}, "@main: size `rows` must be at most 64"
// LOOPS:      scf.if
// LOOPS:        cf.assert %{{.*}}, "relax.add: {{.*}}biases
// LOOPS:      } else {
// LOOPS-NOT:    cf.assert

// UNCHECKED-NOT: cf.assert
// UNCHECKED:     linalg.generic
// UNCHECKED-NOT: cf.assert

// PLAN:      jump to [[ELSE:label[0-9]+]] unless taken
// PLAN-NEXT: require {{.*}}biases
// PLAN:      kernel 1: relax.add
// PLAN:        loops: i0:(rows),i1:32
// PLAN:        tasks: by size
// PLAN:      [[ELSE]]:
// PLAN:      rows * 128 bytes in bin 0
