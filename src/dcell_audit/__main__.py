from dcell_audit.cli import main

main()
