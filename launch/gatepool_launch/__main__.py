from gatepool_launch.cli import main

raise SystemExit(main())
