"""The role term of relationclip-plus: which of two participants acts on the other."""
