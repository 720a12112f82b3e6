${header}{
  ${body}
}
