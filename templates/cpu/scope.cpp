{
  ${body}
}
