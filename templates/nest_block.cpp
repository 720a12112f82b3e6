//! A loop, a test or a plain scope in a hand-scheduled loop nest, on any device.
${head}{
  ${body}
}
