"""Many writers: each writes a numbered part, and one commit joins the parts."""
