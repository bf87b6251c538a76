from hpcaudit.cli.main import run_process_main

raise SystemExit(run_process_main())
