// A residual block with channels first, of which the host keeps the sine.
!image = tensor<1x16x4x5xf32>
!kernel = tensor<16x16x3x3xf32>
func.func @main(%x: !image) -> !image {
  %w = relax.constant dense<0.25> : !kernel
  %0 = relax.nn.conv2d(%x, %w, padding = [1, 1, 1, 1]) : (!image, !kernel) -> !image
  %1 = relax.add(%0, %x) : (!image, !image) -> !image
  %2 = relax.nn.relu(%1) : (!image) -> !image
  %3 = relax.sin(%2) : (!image) -> !image
  return %3 : !image
}
