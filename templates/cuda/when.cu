if (${condition}) {
  ${body}
}
