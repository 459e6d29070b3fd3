// RUN: xdsl-opt %s --split-input-file -t 'relax-plan{cpu=avx2}' -o %t
// RUN: filecheck %s --match-full-lines < %t

// A constant is packed while compiling. Its 30 columns are padded to whole tiles.
// CHECK:      kernel 0: relax.matmul
// CHECK:        reads: input0, constant0 (packed)
// CHECK-NEXT:   writes: output0
// CHECK-NEXT: buffers:
// CHECK:        constant0: 320 x float32, 1280 bytes
// CHECK-NEXT: arena: 0 bytes
func.func @main(%x: tensor<48x10xf32>) -> tensor<48x30xf32> {
  %w = arith.constant dense<0.5> : tensor<10x30xf32>
  %y = relax.matmul(%x, %w) : (tensor<48x10xf32>, tensor<10x30xf32>) -> tensor<48x30xf32>
  return %y : tensor<48x30xf32>
}

// -----

// A large input that many rows reuse is packed by a kernel of its own.
// CHECK:      kernel 0: relax.matmul (packing)
// CHECK:        reads: input1
// CHECK-NEXT:   writes: temporary0
// CHECK-NEXT: kernel 1: relax.matmul
// CHECK:        reads: input0, temporary0 (packed)
// CHECK-NEXT:   writes: output0
// CHECK-NEXT: buffers:
// CHECK:        temporary0: 32768 x float32, 131072 bytes at offset 0
// CHECK-NEXT: arena: 131072 bytes
func.func @main(%x: tensor<64x256xf32>, %w: tensor<256x128xf32>) -> tensor<64x128xf32> {
  %y = relax.matmul(%x, %w) : (tensor<64x256xf32>, tensor<256x128xf32>) -> tensor<64x128xf32>
  return %y : tensor<64x128xf32>
}

// -----

// With few rows, packing an input would not pay.
// CHECK:      kernel 0: relax.matmul
// CHECK:        reads: input0, input1
// CHECK-NEXT:   writes: output0
// CHECK-NEXT: buffers:
// CHECK:      arena: 0 bytes
func.func @main(%x: tensor<4x256xf32>, %w: tensor<256x128xf32>) -> tensor<4x128xf32> {
  %y = relax.matmul(%x, %w) : (tensor<4x256xf32>, tensor<256x128xf32>) -> tensor<4x128xf32>
  return %y : tensor<4x128xf32>
}
