// RUN: xdsl-opt %s -p 'relax-legalize{named=true keep="relax.nn.relu"},relax-bufferize' | filecheck %s

// A named op keeps its name and its attributes, and writes its destination in place.
// CHECK-LABEL: @named(%x: memref<2x3xf32>, %w: memref<3x2xf32>) -> memref<2x2xf32>
// CHECK-NEXT:  %y = memref.alloc()
// CHECK:       linalg.fill {{.*}} outs(%y :
// CHECK-NEXT:  linalg.matmul {mine} ins(%x, %w : {{.*}} outs(%y :
// CHECK-NEXT:  return %y
func.func @named(%x: tensor<2x3xf32>, %w: tensor<3x2xf32>) -> tensor<2x2xf32> {
  %y = "relax.matmul"(%x, %w) {mine} : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// An argument is never written. A loop's variable is.
// CHECK-LABEL: @tiles
// CHECK:       "memref.copy"(%x, [[COPY:%\w+]])
// CHECK-NEXT:  scf.for {{.*}} iter_args(%t = [[COPY]])
// CHECK-NEXT:    [[ROW:%\w+]] = memref.subview %t[%i, 0] [1, 4] [1, 1] : memref<?x4xf32> to memref<4xf32, strided<[1], offset: ?>>
// CHECK-NEXT:    "memref.copy"(%row, [[ROW]])
// CHECK-NEXT:    scf.yield %t
func.func @tiles(%x: tensor<?x4xf32>, %row: tensor<4xf32>, %n: index, %step: index) -> tensor<?x4xf32> {
  %y = scf.for %i = %step to %n step %step iter_args(%t = %x) -> (tensor<?x4xf32>) {
    %u = tensor.insert_slice %row into %t[%i, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<?x4xf32>
    scf.yield %u : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

// A relax op stays on tensors, and an encoding is a memory space.
// CHECK-LABEL: @kept(%x: memref<4xf32, 1 : i32>) -> memref<4xf32>
// CHECK:       bufferization.to_tensor
// CHECK:       relax.nn.relu
// CHECK-NEXT:  bufferization.to_buffer
func.func @kept(%x: tensor<4xf32, 1 : i32>) -> tensor<4xf32> {
  %y = relax.nn.relu(%x) : (tensor<4xf32, 1 : i32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
