// Which ops fuse. A function's name lists its ops. Running the pass again changes nothing.
// RUN: xdsl-opt %s -p relax-fuse | filecheck %s
// RUN: xdsl-opt %s -p relax-fuse | xdsl-opt -p relax-fuse | filecheck %s

!t = tensor<8x8xf32>
!row = tensor<8x1xf32>

// CHECK-LABEL: @epilogue(
// CHECK-NEXT:    %b = relax.constant
// CHECK-NEXT:    %z = func.call @fused_matmul_add_relu(%x, %w, %b)
// CHECK-NEXT:    func.return %z
func.func @epilogue(%x: !t, %w: !t) -> !t {
  %m = relax.matmul(%x, %w) : (!t, !t) -> !t
  %b = relax.constant dense<1.0> : tensor<8xf32>
  %y = relax.add(%m, %b) {note = "bias"} : (!t, tensor<8xf32>) -> !t
  %z = relax.nn.relu(%y) : (!t) -> !t
  return %z : !t
}

// A matmul reads each element many times, so its operand is stored.
// CHECK-LABEL: @no_prologue(
// CHECK-NEXT:    %e = func.call @fused_exp(%x)
// CHECK-NEXT:    %m = func.call @fused_matmul(%e, %x)
func.func @no_prologue(%x: !t) -> !t {
  %e = relax.exp(%x) : (!t) -> !t
  %m = relax.matmul(%e, %x) : (!t, !t) -> !t
  return %m : !t
}

// CHECK-LABEL: @diamond(
// CHECK-NEXT:    func.call @fused_exp_negative_abs_add(%x)
func.func @diamond(%x: !t) -> !t {
  %e = relax.exp(%x) : (!t) -> !t
  %a = relax.negative(%e) : (!t) -> !t
  %b = relax.abs(%e) : (!t) -> !t
  %y = relax.add(%a, %b) : (!t, !t) -> !t
  return %y : !t
}

// CHECK-LABEL: @reduction_for_each_row(
// CHECK-NEXT:    func.call @fused_sum_divide(%x)
func.func @reduction_for_each_row(%x: !t) -> !t {
  %s = relax.sum(%x, axis = [1], keepdims = true) : (!t) -> !row
  %y = relax.divide(%x, %s) : (!t, !row) -> !t
  return %y : !t
}

// CHECK-LABEL: @view_with_two_readers(
// CHECK-NEXT:    %a = func.call @fused_permute_dims_sin(%x)
// CHECK-NEXT:    %b = func.call @fused_permute_dims_cos(%x)
func.func @view_with_two_readers(%x: !t) -> (!t, !t) {
  %t = relax.permute_dims(%x) : (!t) -> !t
  %a = relax.sin(%t) : (!t) -> !t
  %b = relax.cos(%t) : (!t) -> !t
  return %a, %b : !t, !t
}

// CHECK-LABEL: @view_with_no_reader(
// CHECK-NEXT:    func.call @fused_matmul_permute_dims(%x)
func.func @view_with_no_reader(%x: !t) -> !t {
  %m = relax.matmul(%x, %x) : (!t, !t) -> !t
  %t = relax.permute_dims(%m) : (!t) -> !t
  return %t : !t
}

// CHECK-LABEL: @other_dialects(
// CHECK-NEXT:    %a = func.call @fused_sin(%x)
// CHECK-NEXT:    "test.op"()
// CHECK-NEXT:    %b = func.call @fused_cos(%a)
// CHECK-NEXT:    %c = arith.addf %b, %b
// CHECK-NEXT:    %d = func.call @fused_sin_1(%c)
func.func @other_dialects(%x: !t) -> !t {
  %a = relax.sin(%x) : (!t) -> !t
  "test.op"() : () -> ()
  %b = relax.cos(%a) : (!t) -> !t
  %c = arith.addf %b, %b : !t
  %d = relax.sin(%c) : (!t) -> !t
  return %d : !t
}

// CHECK-LABEL: @control_flow_and_open_sizes(
// CHECK-NEXT:    %a = func.call @fused_tanh(%x) : (tensor<?xf32>) -> tensor<?xf32>
// CHECK-NEXT:    scf.if
// CHECK-NEXT:      %c = func.call @fused_sin_cos(%a)
// CHECK-NEXT:      scf.yield %c
func.func @control_flow_and_open_sizes(%x: tensor<?xf32>, %p: i1) -> tensor<?xf32> {
  %a = relax.tanh(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %y = scf.if %p -> (tensor<?xf32>) {
    %b = relax.sin(%a) : (tensor<?xf32>) -> tensor<?xf32>
    %c = relax.cos(%b) : (tensor<?xf32>) -> tensor<?xf32>
    scf.yield %c : tensor<?xf32>
  } else {
    scf.yield %x : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}

// CHECK:      func.func private @fused_matmul_add_relu(%x: {{.*}} attributes {relax.fused} {
// CHECK-NEXT:   %m = relax.matmul(%x, %w)
// CHECK-NEXT:   %y = relax.add(%m, %b) {note = "bias"}
// CHECK-NEXT:   %z = relax.nn.relu(%y)
// CHECK-NEXT:   func.return %z
