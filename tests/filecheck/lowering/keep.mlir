// RUN: xdsl-opt %s -p 'relax-legalize{keep="relax.nn.*","relax.constant"}' --print-debuginfo | filecheck %s

// CHECK:      %k = relax.constant
// CHECK:      math.exp {{.*}} loc("model.py":3:1)
// CHECK:      %b = relax.nn.relu(%a)
// CHECK:      linalg.generic {{.*}} ins(%b, %k :
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %k = relax.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %a = "relax.exp"(%x) : (tensor<2xf32>) -> tensor<2xf32> loc("model.py":3:1)
  %b = relax.nn.relu(%a) : (tensor<2xf32>) -> tensor<2xf32>
  %c = relax.add(%b, %k) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %c : tensor<2xf32>
}

// RUN: xdsl-opt %s -p 'relax-to-loops{keep="relax.nn.*"}' | filecheck %s --check-prefix=LOOPS
// LOOPS:      math.exp
// LOOPS:      [[A:%\w+]] = bufferization.to_tensor
// LOOPS-NEXT: %b = relax.nn.relu([[A]])
// LOOPS:      bufferization.to_buffer %b read_only
// LOOPS:      arith.addf
