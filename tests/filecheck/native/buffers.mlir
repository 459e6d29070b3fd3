// RUN: xdsl-opt %s --split-input-file -t 'relax-plan{cpu=avx2}' -o %t
// RUN: filecheck %s --match-full-lines < %t

// The third temporary reuses the bytes of the first, which is dead by then.
// CHECK:      kernel 0: relax.matmul
// CHECK:        reads: input0
// CHECK-NEXT:   writes: temporary0
// CHECK-NEXT: kernel 1: relax.matmul
// CHECK:        reads: temporary0, input0
// CHECK-NEXT:   writes: temporary1
// CHECK-NEXT: kernel 2: relax.matmul
// CHECK:        reads: temporary1, input0
// CHECK-NEXT:   writes: temporary2
// CHECK-NEXT: kernel 3: relax.matmul
// CHECK:        reads: temporary2, input0
// CHECK-NEXT:   writes: output0
// CHECK-NEXT: buffers:
// CHECK:        output0: 256 x float32, 1024 bytes
// CHECK-NEXT:   temporary0: 256 x float32, 1024 bytes at offset 0
// CHECK-NEXT:   temporary1: 256 x float32, 1024 bytes at offset 1024
// CHECK-NEXT:   temporary2: 256 x float32, 1024 bytes at offset 0
// CHECK-NEXT: arena: 2048 bytes
func.func @main(%x: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %a = relax.matmul(%x, %x) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %b = relax.matmul(%a, %x) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %c = relax.matmul(%b, %x) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %d = relax.matmul(%c, %x) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return %d : tensor<16x16xf32>
}

// -----

// The operands of a concat are computed in place, so nothing is copied.
// CHECK:      kernel 0: relax.matmul
// CHECK:        reads: input0, input1
// CHECK-NEXT:   writes: output0
// CHECK-NEXT: kernel 1: relax.matmul
// CHECK:        reads: input1, input0
// CHECK-NEXT:   writes: output0[256:]
// CHECK-NEXT: buffers:
// CHECK:        output0: 512 x float32, 2048 bytes
// CHECK-NEXT: arena: 0 bytes
func.func @main(%x: tensor<16x16xf32>, %y: tensor<16x16xf32>) -> tensor<32x16xf32> {
  %a = relax.matmul(%x, %y) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %b = relax.matmul(%y, %x) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %c = relax.concat(%a, %b) : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<32x16xf32>
  return %c : tensor<32x16xf32>
}

// -----

// A result that is an input gets a copy.
// CHECK:      kernel 0: copy
// CHECK:        reads: input0
// CHECK-NEXT:   writes: output0
// CHECK-NEXT: buffers:
// CHECK:        output0: 256 x float32, 1024 bytes
// CHECK-NEXT: arena: 0 bytes
func.func @main(%x: tensor<16x16xf32>) -> tensor<16x16xf32> {
  return %x : tensor<16x16xf32>
}
