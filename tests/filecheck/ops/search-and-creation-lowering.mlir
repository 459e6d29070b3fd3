// RUN: xdsl-opt %s -p relax-to-loops | filecheck %s
// RUN: xdsl-opt %s -p relax-legalize | filecheck %s --check-prefix=LINALG

// LINALG-NOT: = relax.
// LINALG:     linalg.generic
// LINALG-NOT: = relax.

// CHECK-LABEL: @where(
// CHECK:         %[[C:\w+]] = memref.load %c[
// CHECK:         %[[X:\w+]] = memref.load %x[
// CHECK:         %[[R:\w+]] = arith.select %[[C]], %[[X]], %{{.*}} : f32
// CHECK:         memref.store %[[R]]
func.func @where(%c: tensor<2x1xi1>, %x: tensor<3xf32>, %y: tensor<f32>) -> tensor<2x3xf32> {
  %r = relax.where(%c, %x, %y) : (tensor<2x1xi1>, tensor<3xf32>, tensor<f32>) -> tensor<2x3xf32>
  return %r : tensor<2x3xf32>
}

// CHECK-LABEL: @argmax(
// CHECK:         %[[N:\w+]] = memref.dim %x
// CHECK:         memref.alloc(%[[N]]) : memref<?xi64>
// CHECK:         scf.for %[[I:\w+]] = %{{.*}} to %[[N]]
// CHECK:         %{{.*}}, %[[AT:\w+]] = scf.for %[[K:\w+]] = %{{.*}} to {{.*}} -> (f32, i64)
// CHECK:         memref.load %x[%[[I]], %[[K]]
// CHECK:         arith.cmpf ole
// CHECK:         memref.store %[[AT]]
func.func @argmax(%x: tensor<?x3xf32>) -> tensor<?xi64> {
  %r = relax.argmax(%x, axis = 1) : (tensor<?x3xf32>) -> tensor<?xi64>
  return %r : tensor<?xi64>
}

// CHECK-LABEL: @argmin(
// CHECK:         %{{.*}}, %[[AT:\w+]] = scf.for {{.*}} -> (i8, i64)
// CHECK:         arith.cmpi ule
// CHECK:         memref.store %[[AT]], %{{.*}}[] : memref<i64>
func.func @argmin(%x: tensor<2x3xui8>) -> tensor<i64> {
  %r = relax.argmin(%x) : (tensor<2x3xui8>) -> tensor<i64>
  return %r : tensor<i64>
}

// A thousand boundaries take ten steps, with no branch.
// CHECK-LABEL: @bucketize(
// CHECK:         %[[STEPS:\w+]] = arith.constant 10 : index
// CHECK:         %[[FOUND:\w+]] = scf.for %{{.*}} to %[[STEPS]]
// CHECK-NOT:     scf.if
// CHECK:         memref.load %edges[
// CHECK-NOT:     scf.if
// CHECK:         arith.trunci %[[FOUND]] : i64 to i32
func.func @bucketize(%x: tensor<?xf32>, %edges: tensor<1000xf32>) -> tensor<?xi32> {
  %r = relax.bucketize(%x, %edges, out_int32 = true) : (tensor<?xf32>, tensor<1000xf32>) -> tensor<?xi32>
  return %r : tensor<?xi32>
}

// CHECK-LABEL: @full(
// CHECK:         memref.alloc(%n) : memref<?x3xf32>
// CHECK:         %[[V:\w+]] = arith.sitofp %{{.*}} : i32 to f32
// CHECK:         memref.store %[[V]]
func.func @full(%v: tensor<i32>, %n: index) -> tensor<?x3xf32> {
  %r = relax.full(%v, %n, dtype = f32) : (tensor<i32>, index) -> tensor<?x3xf32>
  return %r : tensor<?x3xf32>
}

// CHECK-LABEL: @full_like(
// CHECK:         %[[N:\w+]] = memref.dim %x
// CHECK:         memref.alloc(%[[N]]) : memref<?xf32>
// CHECK:         %[[V:\w+]] = memref.load %v[]
// CHECK:         memref.store %[[V]]
func.func @full_like(%x: tensor<?xf32>, %v: tensor<f32>) -> tensor<?xf32> {
  %r = relax.full_like(%x, %v) : (tensor<?xf32>, tensor<f32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @ones(
// CHECK:         %[[V:\w+]] = arith.constant 1.000000e+00 : f32
// CHECK:         memref.store %[[V]]
func.func @ones() -> tensor<2xf32> {
  %r = relax.ones() : () -> tensor<2xf32>
  return %r : tensor<2xf32>
}

// CHECK-LABEL: @ones_like(
// CHECK:         %[[N:\w+]] = memref.dim %x
// CHECK:         memref.alloc(%[[N]]) : memref<?xi1>
// CHECK:         %[[V:\w+]] = arith.constant true
// CHECK:         memref.store %[[V]]
func.func @ones_like(%x: tensor<?xf32>) -> tensor<?xi1> {
  %r = relax.ones_like(%x, dtype = i1) : (tensor<?xf32>) -> tensor<?xi1>
  return %r : tensor<?xi1>
}

// CHECK-LABEL: @zeros(
// CHECK:         memref.alloc(%n) : memref<?xi32>
// CHECK:         %[[V:\w+]] = arith.constant 0 : i32
// CHECK:         memref.store %[[V]]
func.func @zeros(%n: index) -> tensor<?xi32> {
  %r = relax.zeros(%n, dtype = i32) : (index) -> tensor<?xi32>
  return %r : tensor<?xi32>
}

// CHECK-LABEL: @zeros_like(
// CHECK:         %[[V:\w+]] = arith.constant 0.000000e+00 : f16
// CHECK-NOT:     memref.load
// CHECK:         memref.store %[[V]]
func.func @zeros_like(%x: tensor<2xf16>) -> tensor<2xf16> {
  %r = relax.zeros_like(%x) : (tensor<2xf16>) -> tensor<2xf16>
  return %r : tensor<2xf16>
}

// CHECK-LABEL: @tril(
// CHECK:         scf.for %[[ROW:\w+]] = %{{.*}} to
// CHECK:         %[[EDGE:\w+]] = arith.addi %[[ROW]],
// CHECK:         scf.for %[[COLUMN:\w+]] = %{{.*}} to
// CHECK:         %[[KEPT:\w+]] = arith.cmpi sle, %[[COLUMN]], %[[EDGE]]
// CHECK:         arith.select %[[KEPT]],
func.func @tril(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %r = relax.tril(%x, k = 1) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  return %r : tensor<?x4xf32>
}

// CHECK-LABEL: @triu(
// CHECK:         scf.for
// CHECK:         scf.for %[[ROW:\w+]] = %{{.*}} to
// CHECK:         scf.for %[[COLUMN:\w+]] = %{{.*}} to
// CHECK:         %[[KEPT:\w+]] = arith.cmpi sle, %[[ROW]], %[[COLUMN]]
// CHECK:         arith.select %[[KEPT]],
func.func @triu(%x: tensor<2x3x3xi32>) -> tensor<2x3x3xi32> {
  %r = relax.triu(%x) : (tensor<2x3x3xi32>) -> tensor<2x3x3xi32>
  return %r : tensor<2x3x3xi32>
}
